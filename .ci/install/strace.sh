#!/bin/sh
# Installs strace, with which the program table is compared with the programs themselves.
set -eu
[ -x /usr/bin/strace ] || { apt-get update -qq && apt-get install -qq -y strace; }
