format: 1
name: kept
source: rows.csv
label: label
id: id
read: {date_order: dmy}
metric: f1
recipes: [logistic]
settle_seconds: 0
schedule: {cron: "0 2 * * *", timezone: UTC}
promotion: {min_gain: 0.01}
