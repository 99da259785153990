//! Holds every kernel against PostgreSQL's own function, on seeded values.
//!
//! The rows come in groups, each of which is one batch. Some groups hold ordinary values, which keep a kernel on its
//! fast path. Others are a few extreme values, so that one error does not hide the results of many rows.

use fastrand::Rng;
use pg_test::Database;

const SEED: u64 = 18;
const GROUPS: usize = 40;

/// The table has two columns of each type, named with `_a` and `_b`. The extreme values are between bars.
const TYPES: [(&str, &str); 16] = [
    ("int2", "0|1|-1|32767|-32768|181|182"),
    ("int4", "0|1|-1|2147483647|-2147483648|46341|32768|-32769|16777217"),
    ("int8", "0|1|-1|9223372036854775807|-9223372036854775808|3037000500|2147483648|9007199254740993"),
    ("float4", "0|-0|NaN|Infinity|-Infinity|3.4e38|1e-45|-1.5|0.1"),
    ("float8", "0|-0|NaN|Infinity|-Infinity|1.7e308|5e-324|-1.5|0.1"),
    (
        "numeric",
        "0|0.000|NaN|Infinity|-Infinity|0.5|-2.5|9999.9999|10000|0.0001|9223372036854775807|-9223372036854775808|1e38|\
         170141183460469231731687303715884105727|-170141183460469231731687303715884105728|1e-38|1e-39|1e-70|1e300",
    ),
    ("bool", "t|f"),
    ("date", "infinity|-infinity|0001-01-01|0001-12-31 BC|9999-12-31|2000-02-29|1900-03-01|294277-01-01|5874897-12-31"),
    ("time", "00:00|24:00|12:00:00.000001"),
    ("timestamp", MOMENTS),
    ("timestamptz", MOMENTS),
    ("text", STRINGS),
    ("varchar", STRINGS),
    ("bpchar", STRINGS),
    ("uuid", "00000000000000000000000000000000|80000000000000000000000000000000|00000000000000008000000000000000"),
    ("jsonb", r#"{}|[]|"a"|["a"]|null|{"a":{"a":1}}|{"a":[]}|{"a":1e50}|{"a":-0.050,"":"é"}|{"aa":1,"b":"a"}"#),
];
const MOMENTS: &str = "infinity|-infinity|0001-01-01|1999-12-31 23:59:59.999999|2000-01-01|9999-12-31 23:00|\
                       4713-01-01 BC|294276-12-30|2024-03-10 02:30";
const STRINGS: &str = "| |a|a |A|é|%|_|\\|abababababababab|abababababababab |a\t";

const OPERATORS: &str = "
    select concat_ws(' ', l.typname || '_a', oprname, r.typname || '_b')
    from pg_operator left join pg_type l on l.oid = oprleft join pg_type r on r.oid = oprright
    where oprname = any ('{=,<>,<,<=,>,>=,+,-,*,/,%,@,||}')
      and r.typname = any ($types) and (oprleft = 0 or l.typname = any ($types))";

const CASTS: &str = "
    select format('%s_a::%I', s.typname, t.typname)
    from pg_cast join pg_type s on s.oid = castsource join pg_type t on t.oid = casttarget
    where s.typname = any ($types) and t.typname = any ($types) and s.oid <> t.oid";

/// Each line is a template, then after a bar the words to put in place of its `#`, if it has one.
const TEMPLATES: &str = r#"
    abs(#_a) | int2 int4 int8 float4 float8 numeric
    mod(#_a, #_b) | int2 int4 int8
    round(numeric_a, #) | 0 1 2 7 38 39 -1
    numeric_a::numeric(#) | 5,2 3,0 38,10 40,20 2,4 5,-1
    numeric_a * numeric_b # numeric_a * (1 - numeric_b) * 1.5 | + - * / < =
    (case when bool_a then numeric_a * 0.25 else 0 end) # coalesce(numeric_b, 1.0) | + - * / <= =
    round(numeric_a / nullif(numeric_b, 0), 2) + int4_a
    #_a in (0, 1, -1) | int2 int4 int8 float8 numeric
    #_a not in (0, 1, 2, 3, 5, 8, 13, -4) | int2 int4 int8 numeric
    #_a in (0, 1, 2, 3, 5, 8, 13, 2147483647) | int4 int8 numeric
    numeric_a in (0.5, -2.500, 1.25, 3)
    int4_a # | =any('{}') <>all('{}') =any('{1,NULL}') <>all('{1,NULL}') =all('{1}') <any('{1,2}')
    int4_a = any (array[1, (select 2), extract(year from now())::int])
    #_a in ('a', 'ab ', '', 'é') | text varchar bpchar
    #_a not in ('a', 'b', 'ab', 'ba', 'a ', 'é', '', 'aa') | text varchar bpchar
    #_a = 'a ' | text varchar bpchar
    #_a <> '' | text varchar bpchar
    text_a like # | '' '%' 'a%' '%a' '%ab%' 'a%b%a' '_' '%_a_' 'a_%b' '%é_' '\%' '\_%' 'a\' '%%b%%' '%a%_%b'
    bpchar_a not like # | 'a' 'a_' '%b'
    substr(text_a, #) | 1 2 0 -1 2,1 1,0 2,3 0,2 1,-1 2,2147483647
    #(text_a) | length upper lower
    #(text_a collate "tr-x-icu") | upper lower
    text_a ilike # | '%AB%' 'b_%' '%i%' '%É%' 'a\'
    bpchar_a not ilike '%B_'
    text_a collate "tr-x-icu" ilike '%i%'
    jsonb_a ->> # | 'a' 'c' 'bb' 'ccccccccccc' '' 'none'
    uuid_a in ('00000000000000000000000000000000', '80000000000000000000000000000000')
    coalesce(uuid_a, uuid_b)
    numeric_a::text::# | int2 int4 int8 numeric
    int8_a::varchar::# | int2 int4 int8 numeric
    (int2_a || text_a)::# | int4 numeric
    (int2_a || '#')::numeric | . .- .0.1 e2
    (jsonb_a ->> 'a')::numeric
    length(bpchar_a)
    upper(text_a collate "C") || lower(text_b collate "C")
    extract(# from date_a) | year quarter month day dow doy hour week
    extract(# from timestamp_a) | year quarter month day dow doy hour minute
    extract(# from timestamptz_a) | year day hour minute
    date_part('#', timestamp_a) + date_part('#', timestamptz_a) | year month dow minute
    date_trunc('#', timestamp_a) | year quarter month day hour minute dow
    date_trunc('#', timestamptz_a) | year month day hour minute
    #_a + interval '3 days -5 hours' | date timestamp timestamptz
    #_a - interval '400000 days 1 microsecond' | date timestamp timestamptz
    #_a + interval '1 month' | date timestamp timestamptz
    #_a between -2 and 2.55 | int2 int8 numeric
    #_a > 1 and #_a <= 300 or #_b < -1 and not #_b = -2 | int2 int4 int8 numeric
    numeric_a # 2.5000001 or numeric_b # -1.5 | < <= = >= >
    numeric_a # 1e30 and int8_a # 9223372036854775807 | < >= >
    date_a >= '2000-01-01' and date_a < 'infinity' and (text_a like 'a%' or int4_a + int4_b > 0 or bool_b)
    bool_a # bool_b | and or
    not bool_a or (bool_b and int4_a > 0) or numeric_a is null
    case when (bool_a and bool_b) or not (int2_a < int2_b or text_a is not null) then 1 end
    bool_a is # | true false unknown null
    bool_a is not # | true false unknown null
    coalesce(#_a, #_b) | int4 numeric text float8
    nullif(#_a, #_b) | int4 numeric text bpchar float8
    #_a is distinct from #_b | int4 numeric text
    case when bool_a then #_a when bool_b then null else #_b end | int8 numeric text
    case when int2_a > 0 then #_a else #_b end | int8 numeric text
    case when text_a = 'a' then #_a end | int8 numeric text
    (case when bool_a then numeric_a else 0 end) * 2 + case when bool_b then numeric_b end
    case int2_a when 1 then 'one' when int4_b then text_a when 2.0 then 'two' end
    case when int4_b <> 0 then int8_a % int4_b end
    int4_b = 0 or 10 / int4_b > 1
    coalesce(int4_a, 1 / (int4_b - int4_b))
    greatest(numeric_a, numeric_b) + length(md5(text_a || 'x'))"#;

/// The outcome of an expression in each group. Sorting makes the scan compute whole batches, errors or not.
const OUTCOMES: &str = "
    create function outcomes(expression text, groups int) returns setof text language plpgsql as $$
    declare outcome text; result record;
    begin
      for number in 0 .. groups - 1 loop
        begin
          outcome := '';
          for result in execute
            format('select id, %s as value from sample where number = %s order by value, id', expression, number)
          loop
            outcome := outcome || result::text;
          end loop;
        exception when data_exception or feature_not_supported then
          outcome := sqlstate;
        end;
        return next outcome;
      end loop;
    end $$";

fn digits(random: &mut Rng, count: usize) -> String {
    (0..count).map(|_| random.digit(10)).collect()
}

/// `size` grows from 0, where many values are equal, to 3. The groups of size 1 give every NUMERIC the same scale.
fn ordinary(random: &mut Rng, type_name: &str, size: usize) -> String {
    let mut number = |whole: usize, fraction: usize| {
        let (whole, fraction) = (random.usize(1..=whole), if size == 1 { fraction } else { random.usize(..=fraction) });
        let sign = if random.u8(..4) == 0 { "-" } else { "" };
        let point = if fraction > 0 { "." } else { "" };
        format!("{sign}{}{}{point}{}", random.u8(1..4), digits(random, whole - 1), digits(random, fraction))
    };
    match type_name {
        "int2" => number([1, 2, 2, 4][size], 0),
        "int4" => number([1, 2, 4, 9][size], 0),
        "int8" => number([1, 2, 9, 18][size], 0),
        "float4" | "float8" | "numeric" => number([1, 6, 9, 19][size], [1, 2, 7, 17][size]),
        "bool" => random.bool().to_string(),
        "uuid" => [(); 2].map(|()| format!("{:016x}", random.u64(..) & !(u64::MAX >> (1 + size * 20)))).concat(),
        "jsonb" => {
            let field = |position: usize| {
                let value = match random.u8(..5) {
                    0 => ["true", "false", "null"][random.usize(..3)].into(),
                    1 | 2 => ordinary(random, "numeric", size),
                    _ => format!("\"{}\"", ordinary(random, "text", size)),
                };
                format!("\"{}\": {value}", ["a", "b", "c"][position % 3].repeat(1 + position / 3))
            };
            format!("{{{}}}", Vec::from_iter((0..1 + size * 13).map(field)).join(", "))
        }
        "time" => format!("0{}:00", random.u8(..4)),
        "date" | "timestamp" | "timestamptz" => {
            let day = 2_451_545 + random.i32(-[1, 400, 40_000, 700_000][size]..[2, 400, 40_000, 2_000_000][size]);
            format!("J{day} {:02}:{:02}", random.usize(..1 + size * 7), random.usize(..1 + size * 19))
        }
        _ => {
            let characters = &['a', 'a', 'b', 'B', ' ', 'I', 'é'][..6 + size % 2];
            (0..random.usize(..2 + size * 4)).map(|_| characters[random.usize(..characters.len())]).collect()
        }
    }
}

fn sample() -> Database<'static> {
    let mut random = Rng::with_seed(SEED);
    let mut rows = Vec::new();
    for group in 0..GROUPS {
        let extreme = group >= 8;
        for _ in 0..if extreme { 1 + group % 3 } else { 40 } {
            let mut row = vec![rows.len().to_string(), group.to_string()];
            for (type_name, extremes) in TYPES.iter().flat_map(|&column| [column; 2]) {
                row.push(match random.u8(..10) {
                    0 if group >= 4 => "null".into(),
                    _ if extreme => format!("'{}'", random.choice(Vec::from_iter(extremes.split('|'))).unwrap()),
                    _ => format!("'{}'", ordinary(&mut random, type_name, group % 4)),
                });
            }
            rows.push(format!("({})", row.join(", ")));
        }
    }
    let columns = TYPES.map(|(name, _)| format!("{name}_a {name}, {name}_b {name}")).join(", ");
    let mut database = Database::create();
    database.run(&format!("create table sample (id int, number int, {columns}); {OUTCOMES}"));
    database.run(&format!("insert into sample values {}; analyze sample", rows.join(", ")));
    database.run("set pg_cascades.force = on; set pg_cascades.batch = force; set max_parallel_workers_per_gather = 0");
    let plan = database.plan("select id, int4_a + int4_b as value from sample where number = 0 order by value, id");
    assert!(plan.contains("BatchSort") && plan.contains("TableScan"), "{plan}");
    database
}

fn assert_all_agree(database: &mut Database, expressions: &[String]) {
    let mut differences = Vec::new();
    for expression in expressions {
        let [theirs, ours] = ["off", "on"].map(|setting| {
            database.run(&format!("set pg_cascades.enable = {setting}"));
            database.rows(&format!("select outcomes($e${expression}$e$, {GROUPS})"))
        });
        let differing = (0..GROUPS).find(|&group| ours[group] != theirs[group]);
        differences.extend(differing.map(|g| format!("{expression} in group {g}:\n  {}\n  {}", theirs[g], ours[g])));
    }
    assert!(differences.is_empty(), "PostgreSQL's outcome, then ours:\n{}", differences.join("\n"));
}

fn from_catalog(database: &mut Database, query: &str) -> Vec<String> {
    database.rows(&query.replace("$types", &format!("'{{{}}}'", TYPES.map(|(name, _)| name).join(","))))
}

fn from_templates() -> Vec<String> {
    let expand = |line: &str| -> Vec<String> {
        match line.trim().split_once(" | ") {
            Some((template, words)) => words.split(' ').map(|word| template.replace('#', word)).collect(),
            None => vec![line.trim().into()],
        }
    };
    TEMPLATES.lines().skip(1).flat_map(expand).collect()
}

#[test]
fn operators_agree() {
    let mut database = sample();
    let operators = from_catalog(&mut database, OPERATORS);
    assert!(operators.len() > 200);
    assert_all_agree(&mut database, &operators);
}

#[test]
fn casts_agree() {
    let mut database = sample();
    let casts = from_catalog(&mut database, CASTS);
    assert!(casts.len() > 40);
    assert_all_agree(&mut database, &casts);
}

#[test]
fn functions_and_conditionals_agree() {
    assert_all_agree(&mut sample(), &from_templates());
}

#[test]
fn time_zones_agree() {
    let mut database = sample();
    let mut zoned = [from_catalog(&mut database, CASTS), from_templates()].concat();
    zoned.extend(["date_a < timestamptz_b".into(), "timestamptz_a = timestamp_b".into()]);
    zoned.retain(|expression| expression.contains("timestamptz"));
    for zone in ["<+0530>-05:30", "Etc/GMT+12", "America/New_York"] {
        database.run(&format!("set timezone = '{zone}'"));
        assert_all_agree(&mut database, &zoned);
    }
}

#[test]
fn toasted_strings_agree() {
    let mut database = sample();
    database.run(
        "alter table sample alter text_b set storage external;
         update sample set text_a = repeat(text_a, 2000), text_b = repeat(text_b, 2000) where id % 50 = 0",
    );
    let expressions = [
        "text_a",
        "text_b",
        "text_a < text_b",
        "text_a = 'a'",
        "text_b like '%ab'",
        "md5(text_a || text_b)",
        "substr(text_b, 9, 2)",
    ];
    assert_all_agree(&mut database, &expressions.map(String::from));
}

#[test]
fn an_error_keeps_all_its_fields() {
    let mut database = sample();
    database.run(
        "create function refuse(int) returns int language plpgsql as
         $$ begin raise exception 'no' using errcode = 'U1234', column = 'id', hint = 'none'; end $$",
    );
    let [theirs, ours] = ["off", "on"].map(|setting| {
        database.run(&format!("set pg_cascades.enable = {setting}"));
        let error = database.client.simple_query("select refuse(id) from sample order by 1").unwrap_err();
        error.as_db_error().cloned().expect("an error from the server")
    });
    assert_eq!(theirs.code().code(), "U1234");
    assert_eq!(ours, theirs);
}
