//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^a]` and `\` escapes.

/// Redis gives up on a pattern with more separate stars than this.
const MAX_STARS: usize = 1000;

/// Whether `pattern` matches all of `text`, in at most `pattern.len() * text.len()` steps.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    // Only the latest star ever needs to swallow more, so there is no recursion.
    let mut after_star = None;
    let (mut p, mut t, mut stars) = (0, 0, 0);
    if text.is_empty() {
        return pattern.is_empty() || pattern == b"*";
    }
    while t < text.len() {
        if pattern.get(p) == Some(&b'*') {
            p += 1;
            if p == pattern.len() {
                return true;
            }
            stars += usize::from(pattern[p] != b'*');
            if stars > MAX_STARS {
                return false;
            }
            after_star = Some((p, t));
        } else if let Some(width) = match_one(&pattern[p..], text[t]) {
            p += width;
            t += 1;
        } else if let Some((star_p, star_t)) = after_star {
            (p, t) = (star_p, star_t + 1);
            after_star = Some((p, t));
        } else {
            return false;
        }
    }
    pattern[p..].iter().all(|&byte| byte == b'*')
}

/// [`matches`], ignoring ASCII case.
pub fn matches_any_case(pattern: &[u8], text: &[u8]) -> bool {
    matches(&pattern.to_ascii_lowercase(), &text.to_ascii_lowercase())
}

/// The width of the pattern's first element, if it accepts `byte`.
#[inline(always)]
fn match_one(pattern: &[u8], byte: u8) -> Option<usize> {
    match pattern {
        [] => None,
        [b'?', ..] => Some(1),
        [b'[', b'^', class @ ..] => {
            let (found, width) = search_class(class, byte);
            (!found).then_some(width + 2)
        }
        [b'[', class @ ..] => {
            let (found, width) = search_class(class, byte);
            found.then_some(width + 1)
        }
        [b'\\', literal, ..] => (*literal == byte).then_some(2),
        [literal, ..] => (*literal == byte).then_some(1),
    }
}

/// Whether a bracket class holds `byte`, and its width. An unclosed class ends with the pattern.
fn search_class(class: &[u8], byte: u8) -> (bool, usize) {
    let (mut found, mut at) = (false, 0);
    loop {
        let (hit, width) = match class[at..] {
            [] => return (found, at),
            [b'\\', literal, ..] => (literal == byte, 2),
            [b']', ..] => return (found, at + 1),
            [from, b'-', to, ..] => ((from.min(to)..=from.max(to)).contains(&byte), 3),
            [literal, ..] => (literal == byte, 1),
        };
        found |= hit;
        at += width;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn follows_redis_patterns() {
        for (pattern, text, expected) in [
            ("h?llo", "hello", true),
            ("h*llo", "hllo", true),
            ("h[ae]llo", "hillo", false),
            ("h[^e]llo", "hallo", true),
            ("h[z-a]llo", "hbllo", true),
            ("a\\*", "a*", true),
            ("a\\*", "ab", false),
            ("*a*b", "xaxbxb", true),
            ("a[b", "ab", true),
            ("a**", "a", true),
            ("", "a", false),
        ] {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} {text}");
        }
    }

    #[test]
    fn many_stars_do_not_explode() {
        assert!(!matches(&[b"a*".repeat(500), b"b".to_vec()].concat(), &[b'a'; 5000]));
        assert!(matches(&b"*?".repeat(1000), &[b'a'; 5000]));
        assert!(!matches(&b"*?".repeat(1001), &[b'a'; 5000]));
    }
}
