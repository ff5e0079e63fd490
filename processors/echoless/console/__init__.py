"""The operator's web pages. They read from a local index of the topics, and act through `echoless.operate`."""
