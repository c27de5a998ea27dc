#!/usr/bin/env bash
# Builds solana-test-validator from its crate into the folder given. Needs Rust, and Debian's
# libclang-14-dev, libudev-dev, libssl-dev, pkg-config, protobuf-compiler and libprotobuf-dev.
set -euo pipefail
release=3.1.8 rocksdb=$2
mkdir -p "$1" && cd "$1"
cargo info --quiet "agave-validator@$release" >/dev/null
tar xf "${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/"agave-validator-$release.crate"
# In this release the flag for blockSubscribe requires another, which the test validator lacks.
sed -i '/requires("enable_rpc_transaction_history")/d' \
    "agave-validator-$release/src/commands/run/args/pub_sub_config.rs"

# Compiling RocksDB and protoc would take longer than all the rest, so built ones stand in.
mkdir -p libraries protobuf-src/src
ln -sf "$rocksdb"/lib/lib{rocksdb,snappy}.so libraries/
printf '[package]\nname = "protobuf-src"\nversion = "1.1.0+21.5"\n' >protobuf-src/Cargo.toml
echo "pub fn protoc() -> std::path::PathBuf { \"$(command -v protoc)\".into() }" >protobuf-src/src/lib.rs
export ROCKSDB_LIB_DIR=$PWD/libraries SNAPPY_LIB_DIR=$PWD/libraries OPENSSL_NO_VENDOR=1
export LIBCLANG_PATH=${LIBCLANG_PATH:-/usr/lib/llvm-14/lib}
export RUSTFLAGS="-C link-arg=-Wl,-rpath,$rocksdb/lib -C link-arg=-Wl,--allow-shlib-undefined"

# Only what a validator spends its time in is optimised.
options=(profile.dev.{debug,debug-assertions,overflow-checks,incremental}=false)
options+=(profile.dev.package.{curve25519-dalek,sha2,blake3,reed-solomon-erasure}.opt-level=2)
options+=(profile.dev.package.{solana-lattice-hash,solana-sbpf}.opt-level=1)
options+=("patch.crates-io.protobuf-src.path=\"$PWD/protobuf-src\"")
cargo build --manifest-path "agave-validator-$release/Cargo.toml" --target-dir target \
    --bin solana-test-validator "${options[@]/#/--config=}"
mv target/debug/solana-test-validator . && rm -rf target
