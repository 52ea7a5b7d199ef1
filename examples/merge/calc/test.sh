for file in lib/*.sh; do . "./$file"; done
for file in tests/*.sh; do
    (. "./$file") || { echo "FAILED: $file"; exit 1; }
done
echo "all tests pass"
