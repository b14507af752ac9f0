"""Files to tables or arrays. Nothing here splits, scales or imports torch."""
