"""The process that touches the device, and the handle through which the parent drives it."""
