"""The inputs, references and implementations that the families share."""
