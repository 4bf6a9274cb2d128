"""`python -m ngbuild`."""

from ngbuild.cli import main

raise SystemExit(main())
