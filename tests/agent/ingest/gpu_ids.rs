use serde_json::json;

use crate::support::Setup;
use crate::support::standin::Scenario;

#[test]
fn any_spelling_of_a_uuid_joins_the_gpus_own_series() {
    let scenario = Scenario::new(
        "gpu 0 uuid=GPU-0a1b2c3d-1111-2222-3333-4444444444ef\ngpu 1\nmig 1 0 profile=3g.40gb",
    );
    let agent = Setup::new().gpus(&scenario).start();
    let scrape = agent.scrape_until("a MIG instance", |scrape| scrape.text.contains("\"MIG-"));
    let pool = json!({"timestamp": "2026-01-02T03:04:05Z", "device_id": 0, "active_bytes": 5});
    for prefix in ["GPU-", "MIG-"] {
        let id = scrape
            .text
            .split('"')
            .find(|value| value.starts_with(prefix))
            .unwrap();
        let bare = &id[prefix.len()..];
        for (index, spelling) in [id, bare, &bare.to_uppercase()].into_iter().enumerate() {
            let source = format!("{prefix}{index}");
            agent.push(
                &format!("/v1/pools?source={source}&gpu={spelling}"),
                pool.to_string(),
            );
            let series =
                format!(r#"vramscope_pool_active_bytes{{source="{source}",hw_id="{id}"}}"#);
            assert_eq!(agent.scrape().get(&series), Some(5.0), "{spelling}");
        }
    }
}
