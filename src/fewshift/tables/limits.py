"""The largest input that fewshift takes. Whatever passes one of these is refused before it is held."""

# The default of ``read.max_gigabytes``, for a table that is read whole.
GIGABYTES = 8.0
# Real tables pack up to some hundred times. A file that packs better than this, and also fills this
# share of ``max_gigabytes``, is refused even as a stream.
MOST_PACKING, PACKED_SHARE = 500, 1 / 8
# Gene expression has some 60,000 columns. A vector's length has the same limit.
MOST_COLUMNS = 100_000
# Bytes, which give each of the most columns a few hundred.
LONGEST_LINE = 32_000_000
# Levels of JSON, and characters in the name "outer.inner" that they make of an object.
MOST_NESTING, LONGEST_PATH = 64, 1_000
# Training's memory and time grow with the rows times the classes.
MOST_CLASSES = 1_000
# Bytes of a request to the server, as it is sent and as it unpacks.
LARGEST_REQUEST = 200_000_000
# Excel's own.
SHEET_ROWS, SHEET_COLUMNS = 1_048_576, 16_384
