#!/bin/sh
# Installs Git LFS, for the tests of worktrees and of git in the sandbox.
set -eu
command -v git-lfs >/dev/null || { apt-get update -qq && apt-get install -qq -y --no-install-recommends git-lfs; }
