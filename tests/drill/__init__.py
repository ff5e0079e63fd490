"""`echoless drill` on shipped, odd and unsound topologies."""
