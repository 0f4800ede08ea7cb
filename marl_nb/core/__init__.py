"""The contract: what an environment says, and what that means. It imports nothing else of ours."""
