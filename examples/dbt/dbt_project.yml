name: pgdbscan_example
profile: pgdbscan_example

flags:
  send_anonymous_usage_stats: false
