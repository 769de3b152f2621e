fn main() -> std::process::ExitCode {
    reip::cli::main()
}
