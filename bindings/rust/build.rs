//! Links libbus statically, so that the program runs where it is not installed.

fn main() {
    let found = pkg_config::Config::new().cargo_metadata(false).env_metadata(true).probe("libbus");
    let library = found.unwrap_or_else(|error| {
        panic!("install tracebus, or name the folder of libbus.pc in PKG_CONFIG_PATH: {error}")
    });
    for folder in library.link_paths {
        println!("cargo:rustc-link-search=native={}", folder.display());
        let archive = folder.join("libbus.a");
        if archive.exists() {
            println!("cargo:rerun-if-changed={}", archive.display());
        }
    }
    println!("cargo:rustc-link-lib=static=bus");
}
