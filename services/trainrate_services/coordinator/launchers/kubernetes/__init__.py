"""Workers as Kubernetes Jobs, each started for one job. Needs the extra `kubernetes`."""
