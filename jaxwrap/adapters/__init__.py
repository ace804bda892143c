"""One file for each outside suite or client. Nothing else in jaxwrap imports one."""
