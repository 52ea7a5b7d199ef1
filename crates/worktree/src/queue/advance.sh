# Moves the branch $REF from $OLD to $NEW, and updates its checkout as a fast-forward would.
# The arguments are git's global options. Git's index lock is held throughout, so no commit can start in between.
# Exit status 10 means that nothing has changed, and any other failure that the branch has moved.
index=$GIT_DIRECTORY/index
tries=0
until (set -C; echo "$LOCK_MARKER" > "$index.lock") 2>/dev/null; do
    tries=$((tries + 1))
    test $tries -lt 100 || { echo "$index.lock exists; another git process is running" >&2; exit 10; }
    sleep 0.05
done
export GIT_INDEX_FILE="$index.askup"
trap 'rm -f "$GIT_INDEX_FILE" "$index.askup-next" "$index.askup-old" "$index.lock"' EXIT
trap '' HUP INT TERM

test "$(git "$@" symbolic-ref -q HEAD)" = "$REF" || { echo "$REF is no longer checked out" >&2; exit 10; }
cp -p "$index" "$GIT_INDEX_FILE" || exit 10
if test -n "$REFRESH_WITH_FILTERS"; then
    git -c core.fsmonitor=false -c core.hooksPath=/dev/null update-index -q --ignore-submodules --refresh
else
    git "$@" update-index -q --ignore-submodules --refresh
fi
git "$@" read-tree --dry-run -m -u "$OLD" "$NEW" || exit 10

# `git commit` reads HEAD and the index before it takes the lock. With the new HEAD and the old index, it would revert
# the merge, so the index changes first.
cp -p "$index" "$index.askup-old" && cp -p "$GIT_INDEX_FILE" "$index.askup-next" || exit 10
GIT_INDEX_FILE="$index.askup-next" git "$@" read-tree -m -i "$OLD" "$NEW" && mv -f "$index.askup-next" "$index" || exit 10
git "$@" update-ref -m "$MESSAGE" "$REF" "$NEW" "$OLD" || { mv -f "$index.askup-old" "$index"; exit 10; }
git "$@" read-tree -m -u "$OLD" "$NEW" && mv -f "$GIT_INDEX_FILE" "$index"
