//! Times whole moves in the lab, under a steady writer, and prints Markdown tables.
//!
//! `cargo bench --bench moves [-- strategies|boots|workers|large|search|rejoin|rebuild…]`

#[cfg(target_os = "linux")]
mod floor;
#[cfg(target_os = "linux")]
mod tables;
#[cfg(target_os = "linux")]
mod trial;

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let Some((trial::METER, command)) =
        words.split_first().map(|(first, rest)| (first.as_str(), rest))
    {
        return trial::meter(command);
    }
    let parts = [
        ("strategies", tables::strategies as fn() -> _),
        ("boots", tables::boots),
        ("workers", tables::workers),
        ("large", tables::large),
        ("search", tables::search),
        ("rejoin", tables::rejoin),
        ("rebuild", tables::rebuild),
    ];
    let mut chosen =
        parts.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name));
    chosen.try_for_each(|(_, part)| part())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the lab needs Linux");
}
