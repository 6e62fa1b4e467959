#!/bin/sh
PYTHONPATH=. python3 "$(dirname "$0")/hidden.py"
