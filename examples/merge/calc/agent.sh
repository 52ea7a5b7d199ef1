# Stands in for a model. It brings its branch up to date, and makes the change that its name stands for.
set -e
git merge --quiet --no-edit --strategy-option theirs main >/dev/null

# Arguments: the name, the expression, a call's arguments, and that call's expected result.
add_function() {
    echo "$1() { echo \$(($2)); }" > "lib/$1.sh"
    echo "test \"\$($1 $3)\" = $4" > "tests/$1.sh"
}

document_comparison() {
    sed -i "/\`$1\`/!s/^Comparisons:.*/& \`$1\`/" README.md
}

case $ASKUP_AGENT in
    negate) add_function negate '-$1' 4 -4 ;;
    square) add_function square '$1 * $1' 4 16 ;;
    double) add_function double '$1 * 2' 4 8 ;;
    halve) add_function halve '$1 / 2' 4 2 ;;
    min) add_function min '$1 < $2 ? $1 : $2' '2 3' 2 && document_comparison min ;;
    max) add_function max '$1 > $2 ? $1 : $2' '2 3' 3 && document_comparison max ;;
    rename) sed -i 's/plus/add/' lib/*.sh tests/*.sh ;;
    average) add_function average "\$($(cut -d '(' -f 1 lib/addition.sh) \$1 \$2) / 2" '2 4' 3 ;;
esac

git add --all
git diff --cached --quiet || git commit --quiet --message "Make the change \"$ASKUP_AGENT\""
echo "committed"
