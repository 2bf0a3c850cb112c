# Real producers for the system tests.
