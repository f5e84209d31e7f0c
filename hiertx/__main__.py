import sys

from hiertx.cli.main import main

sys.exit(main())
