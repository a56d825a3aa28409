# Retrain every six hours, with a table's newest 5,000 rows as the target, and score new rows every
# five minutes. The URL stays in the environment.
format: 2
name: watched-query
watch:
  url_env: WAREHOUSE_URL
  query: SELECT * FROM payments
target_rows: 5000
label: fraud
id: payment_id
time: paid_at
metric: average_precision
decision:
  costs: {missed: 50, false_alarm: 1}
promotion: {rule: fresh}
retrain_on: [shift, labels]
schedule:
  interval: 6h
score:
  output: {url_env: WAREHOUSE_URL, table: payment_scores}
  schedule: {interval: 5m}
