"""Scripts that measure the project against its targets. Each exits 1 if it misses one."""
