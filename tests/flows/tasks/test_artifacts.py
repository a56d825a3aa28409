from fewshift_flows.tasks.publishing import _table


def test_names_stay_text_in_a_table_and_ordinary_ones_stay_readable():
    rows = [["keep 0.5 + roc_auc"], ["a|b\n<i>_c_"], ["![x](http://y)"]]
    assert _table(["column"], rows).splitlines()[2:] == [
        "| keep 0.5 + roc_auc |",
        r"| a\|b \<i\>\_c\_ |",
        r"| !\[x\](http\://y) |",
    ]
