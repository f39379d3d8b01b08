"""The steps of tests/gpu/run. Whatever loads the driver or a framework is a script in ../jobs."""
