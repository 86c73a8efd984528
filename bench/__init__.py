"""Times iadgpu and its peers and checks the answers. See docs/benchmark.md."""
