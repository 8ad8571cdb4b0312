"""The learning rules. Each reads sampled windows and changes the policy's weights in place."""
