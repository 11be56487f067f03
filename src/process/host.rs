//! Host settings that will hurt, each with its remedy.

use crate::config::Config;

pub fn warn_of_host_settings(config: &Config) {
    let read = |path: &str| std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    warnings(config, read).iter().for_each(|warning| log::warn!("WARNING: {warning}"));
}

fn warnings(config: &Config, read: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let number = |path| read(path)?.parse::<u64>().ok();
    let mut warnings = Vec::new();
    let backlog = config.tcp_backlog as u64;
    if let Some(most) = number("/proc/sys/net/core/somaxconn").filter(|&most| most < backlog) {
        warnings.push(format!(
            "net.core.somaxconn is {most}, below tcp-backlog, so a burst of connections will be \
             dropped. Run 'sysctl net.core.somaxconn={backlog}'."
        ));
    }
    if number("/proc/sys/vm/overcommit_memory") == Some(2) {
        warnings.push(
            "vm.overcommit_memory is 2, so an allocation can fail while memory is free. Run \
             'sysctl vm.overcommit_memory=0'."
                .into(),
        );
    }
    let clock = read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    if let Some(clock @ ("hpet" | "acpi_pm" | "xen" | "jiffies")) = clock.as_deref() {
        warnings.push(format!("The clock source is {clock}, which is slow to read. Prefer tsc."));
    }
    let cgroup = read("/proc/self/cgroup").unwrap_or_default();
    let cgroup = cgroup.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    let limit_path = format!("/sys/fs/cgroup{cgroup}/memory.max");
    if let Some(limit) = number(&limit_path).filter(|&limit| limit <= config.maxmemory as u64) {
        warnings.push(format!(
            "maxmemory is not below the cgroup's limit of {limit} bytes, so the kernel will kill \
             the server before it evicts anything."
        ));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warns_only_of_what_will_hurt() {
        let config = crate::config::from_args(["--maxmemory", "200"]).unwrap();
        let host = |value: &'static str| warnings(&config, |_| Some(value.into()));
        assert_eq!(host("4096"), [""; 0]);
        assert!(host("hpet")[0].contains("clock source is hpet"));
        let [backlog, memory] = &host("128")[..] else { panic!("expected two warnings") };
        assert!(backlog.contains("somaxconn=511") && memory.contains("limit of 128"));
    }
}
