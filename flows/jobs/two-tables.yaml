# Labelled history, and this week's production rows. Paths are relative to this file.
format: 2
name: two-tables
source: data/history.parquet
target: data/this_week.csv
label: diagnosis
id: scan
group: patient
metric: f1
positive: malignant
decision: {recall: 0.95}
promotion: {rule: fresh}
