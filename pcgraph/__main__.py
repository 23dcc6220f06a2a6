from pcgraph.cli import main

raise SystemExit(main())
