"""Whatever leans on the internals of JAX or XLA: tracing, the gathered branch, and hints."""
