"""The few primitives that the fused layers rest on."""
