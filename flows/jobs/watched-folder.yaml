# Every night: the newest file is the target, and labels arrive later in a folder of their own.
format: 2
name: watched-folder
watch: incoming/
labels: labelled/
label: gas
id: reading
schedule:
  cron: "0 2 * * *"
  timezone: Europe/Paris
promotion:
  rule: fresh
  evidence_window: 60
webhook: $FEWSHIFT_WEBHOOK
