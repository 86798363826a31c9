//! Compiles every `.proto` file under `gpuaas/` with protox, so that no `protoc` is needed.

use std::{
    env,
    error::Error,
    fs, io,
    path::{Path, PathBuf},
};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=gpuaas");
    println!("cargo::rerun-if-changed=google");

    let mut files = vec![PathBuf::from("google/api/httpbody.proto")];
    find_protos(Path::new("gpuaas"), &mut files)?;
    files.sort();

    // Encoded by protox itself, because prost's descriptor types drop custom options.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let compile = |with_comments: bool, name: &str| -> Result<_, Box<dyn Error>> {
        let mut compiler = protox::Compiler::new(["."])?;
        compiler.include_source_info(with_comments).include_imports(true).open_files(&files)?;
        fs::write(out.join(name), compiler.encode_file_descriptor_set())?;
        Ok(compiler)
    };
    compile(false, "bare.bin")?;
    let compiler = compile(true, "descriptors.bin")?;

    // Messages with a sensitive field get a redacting `Debug` in place of the derived one.
    let pool = compiler.descriptor_pool();
    let sensitive = pool
        .get_extension_by_name("gpuaas.options.v1.sensitive")
        .ok_or("the `sensitive` option is not declared")?;
    let secretive: Vec<String> = pool
        .all_messages()
        .filter(|message| message.fields().any(|field| field.options().has_extension(&sensitive)))
        .map(|message| message.full_name().to_owned())
        .collect();
    let paths: Vec<String> = secretive.iter().map(|name| name.replace('.', "::")).collect();
    fs::write(out.join("redacted.rs"), format!("redacted_debug!({});", paths.join(", ")))?;

    let mut config = tonic_prost_build::Config::new();
    config
        .enable_type_names()
        // Sorted maps encode the same way each time, which request fingerprints rely on.
        .btree_map(["."])
        .skip_debug(secretive.iter().map(|name| format!(".{name}")))
        .include_file("generated.rs");
    tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::Thrifty")
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}

fn find_protos(dir: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() {
            find_protos(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            found.push(path);
        }
    }
    Ok(())
}
