"""`python -m oarlock.distributed.launch`: the `launch` command under Paddle's path."""

from oarlock_launch.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
