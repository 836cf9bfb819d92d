"""The worker, the coordinator, the command line and the workloads. All of it is private."""
