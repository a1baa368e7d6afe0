fn main() -> std::process::ExitCode {
    vramwhy::main()
}
