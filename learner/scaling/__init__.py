"""The units that the networks work in: fitted to replay, proof against outliers, and moved without loss."""
