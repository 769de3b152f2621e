//! Generates the Talos client and the lab's server from `proto/`, without needing `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // The lab embeds this folder.
    println!("cargo::rerun-if-changed=scenarios");
    let files = ["machine.proto", "time.proto", "cosi.proto", "resources.proto"];
    tonic_prost_build::configure()
        .generate_default_stubs(true)
        .compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
