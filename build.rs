//! Builds Lua 5.1 from the `lua-src` crate, with the string hash of `string_hash.h`.
#![allow(unsafe_code)]

use std::env;
use std::path::Path;

const HEADER_DIRECTORY: &str = "src/scripting/lua";

fn main() {
    println!("cargo::rerun-if-changed={HEADER_DIRECTORY}/string_hash.h");
    let header_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join(HEADER_DIRECTORY);
    let c_flags = env::var("CFLAGS").unwrap_or_default();
    // SAFETY: the build script has one thread. `lua-src` takes compiler options only this way.
    unsafe {
        env::set_var("C_INCLUDE_PATH", header_directory);
        env::set_var(
            "CFLAGS",
            format!("{c_flags} -DLUA_USE_APICHECK -DLUA_USER_H=<string_hash.h>"),
        );
    }
    lua_src::Build::new().opt_level("2").build(lua_src::Lua51).print_cargo_metadata();
}
