//! The Rust part of shop.py. It answers each line "FLOW ITEM SLOW" with the item's stock.

use std::error::Error;
use std::time::Duration;

use tokio::io::{stdin, AsyncBufReadExt, BufReader};

#[tracing::instrument(name = "store.read", skip(slow))]
async fn read(item: u64, slow: bool) -> u64 {
    tokio::time::sleep(Duration::from_millis(if slow { 400 } else { 1 })).await;
    item * 7
}

#[tracing::instrument(name = "store.lookup", skip_all)]
async fn lookup(flow: u64, item: u64, slow: bool) -> u64 {
    tracebus::flow_step!("stock", flow);
    read(item, slow).await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracebus::init()?;
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        if let [flow, item, slow] = line.split(' ').collect::<Vec<_>>()[..] {
            println!(
                "{}",
                tokio::spawn(lookup(flow.parse()?, item.parse()?, slow == "rust")).await?
            );
        }
    }
    Ok(())
}
