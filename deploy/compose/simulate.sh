# Runs `prism simulate` on a chain that stands still while it is down, as `prism demo` does.
# A fresh chain would lie behind the stored blocks, and a fixed one leave days to repair.
set -eu
epoch=$(($(date +%s) - $(cat chain-age 2>/dev/null || echo 0)))
while sleep 1; do
    # Rounded well up, since the last save comes before the last block.
    echo $(($(date +%s) - epoch + 3)) >chain-age.new
    mv chain-age.new chain-age
done &
exec prism "$@" --epoch "$epoch"
