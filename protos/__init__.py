"""The wire: the protocol, its generated stubs, codecs and channel set-up."""
