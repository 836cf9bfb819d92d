"""The one server behind every workload. It never imports torch: each job is a child process."""
