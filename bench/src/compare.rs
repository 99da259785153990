//! Compares answers to queries that, unlike the tests' own, may have ties and floating-point sums.

use postgres::types::Type;

/// Whether the rows are the same and in the same order. Floating-point values may differ by rounding.
pub fn agree(expected: &[String], rows: &[String], columns: &[Type]) -> bool {
    let is_close = |expected: &str, cell: &str, ty: &Type| {
        let tolerance = match *ty {
            Type::FLOAT4 => 1e-3,
            Type::FLOAT8 => 1e-9,
            _ => return false,
        };
        let numbers = expected.parse::<f64>().ok().zip(cell.parse::<f64>().ok());
        numbers.is_some_and(|(expected, number)| (expected - number).abs() <= tolerance * expected.abs())
    };
    let rows_agree = |expected: &String, row: &String| {
        let [expected, row] = [expected, row].map(|text| text.split('|').collect::<Vec<_>>());
        // A bar inside a value leaves it open which column a cell belongs to.
        let is_aligned = expected.len() == columns.len() && row.len() == columns.len();
        let mut cells = expected.iter().zip(&row).zip(columns);
        expected == row || (is_aligned && cells.all(|((a, b), ty)| a == b || is_close(a, b, ty)))
    };
    expected.len() == rows.len() && expected.iter().zip(rows).all(|(expected, row)| rows_agree(expected, row))
}

/// The query with all its output columns at the end of its ORDER BY, so that no tie is left.
pub fn with_total_order(sql: &str, columns: usize) -> String {
    let words = outer_words(sql);
    let find = |wanted: &[&str]| words.iter().find(|(_, word)| wanted.contains(&word.as_str())).map(|(at, _)| *at);
    let (head, tail) = sql.split_at(find(&["limit", "offset", "fetch"]).unwrap_or(sql.len()));
    let keys: Vec<String> = (1..=columns).map(|position| position.to_string()).collect();
    format!("{head}{} {}\n{tail}", if find(&["order"]).is_some() { "," } else { "order by" }, keys.join(", "))
}

/// The words outside parentheses, quotes and comments, in lower case, each with its offset.
fn outer_words(sql: &str) -> Vec<(usize, String)> {
    const SKIPPED: [(&str, &str); 4] = [("'", "'"), ("\"", "\""), ("--", "\n"), ("/*", "*/")];
    let (mut words, mut depth, mut at) = (vec![], 0, 0);
    while let Some(first) = sql[at..].chars().next() {
        let rest = &sql[at..];
        let word = rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap_or_default();
        if depth == 0 && !word.is_empty() {
            words.push((at, word.to_lowercase()));
        }
        depth += i32::from(first == '(') - i32::from(first == ')');
        at += match SKIPPED.iter().find(|(open, _)| rest.starts_with(open)) {
            Some((open, close)) => {
                rest[open.len()..].find(close).map_or(rest.len(), |to| open.len() + to + close.len())
            }
            None => word.len().max(first.len_utf8()),
        };
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_floats_may_differ_by_rounding() {
        let agree_as = |ty: Type, other: &str| agree(&["a|0.3".into()], &[format!("a|{other}")], &[Type::TEXT, ty]);
        assert!(agree_as(Type::FLOAT8, "0.30000000000000004"));
        assert!(!agree_as(Type::FLOAT8, "0.3001"));
        assert!(!agree_as(Type::NUMERIC, "0.30"));
    }

    #[test]
    fn the_outermost_order_is_completed() {
        assert_eq!(with_total_order("table t order by a LIMIT 3", 2), "table t order by a , 1, 2\nLIMIT 3");
        let inner = "select 'limit' from (table t order by a limit 1) t -- in order\n";
        assert_eq!(with_total_order(inner, 1), format!("{inner}order by 1\n"));
    }
}
