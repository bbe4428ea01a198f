"""The state that outlives the agent, in SQLite. `state_store.StateStore` is the way in."""
