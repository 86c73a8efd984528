"""The jobs of `iadgpu.pointcloud`."""
