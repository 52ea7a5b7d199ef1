# One agent's chores, in its own directory. `askup exec` runs a command only if it is allowed.
set -e

# Rules allow these.
askup exec -- sed -i 's/ *$//' varieties.txt
askup exec -- sort -u -o varieties.txt varieties.txt

# A rule denies this.
askup exec -- cat ../wages.txt 2>/dev/null || echo "going on without the wages"

# No rule covers this, so it goes to the inbox, where the same request from all three agents is one group.
if askup exec -- rm draft.txt 2>/dev/null; then echo "removed the draft"; else echo "kept the draft"; fi
