"""Triton kernels. Each public function queues work on the current stream without synchronising."""
