"""`python -m iadgpu.cli`."""

from iadgpu.cli import main

if __name__ == "__main__":
    main()
