//! TPC-DS's tables, from the crate `tpcdsgen`.

use anyhow::Result;
use tpcdsgen::config::{SessionBuilder, Table as Name};
use tpcdsgen::csv::{self, CsvRow};
use tpcdsgen::row;

use super::Table;

/// How the seven fact tables are stored.
#[derive(Clone, Copy)]
pub enum Facts {
    Whole,
    ByMonth,
}

impl Facts {
    /// A fact table's first column is its date, as a Julian day.
    fn lay_out(self, table: Table, key: &str) -> Table {
        if let Facts::Whole = self {
            return table.keyed_by(key);
        }
        let (name, date) = (&table.name, table.first_column());
        let partitioning = format!(
            "partition by range ({date});
            create table {name}_default partition of {name} default;
            do $$ declare month date; begin
              for month in select generate_series(timestamp '1998-01-01', '2003-12-01', '1 month') loop
                execute format('create table {name}_%s partition of {name} for values from (%s) to (%s)',
                  to_char(month, 'YYYYMM'), to_char(month, 'J'), to_char(month + interval '1 month', 'J'));
              end loop;
            end $$"
        );
        // A primary key would have to hold the date, which may be NULL.
        Table { partitioning, indexing: String::new(), ..table }.indexed_by(key)
    }
}

pub fn tables(scale: f64, facts: Facts) -> Result<Vec<Table>> {
    let session = SessionBuilder::new().with_scale_factor(scale).build()?;
    // A table of returns replays the sales that they come from.
    macro_rules! table {
        ($name:ident, $generator:ident, $csv:ident) => {
            table!($name from $name, $generator, $csv)
        };
        ($name:ident from $source:ident, $generator:ident, $csv:ident) => {{
            let rows = row::$generator::new(session.clone(), session.get_scaling().get_row_count(Name::$source));
            Table::new(Name::$name.get_name(), csv::$csv::header(), rows.map(|row| csv::$csv::new(&row).to_string()))
        }};
    }
    let dimensions = [
        table!(CallCenter, CallCenterRowGenerator, CallCenterCsv),
        table!(CatalogPage, CatalogPageRowGenerator, CatalogPageCsv),
        table!(Customer, CustomerRowGenerator, CustomerCsv),
        table!(CustomerAddress, CustomerAddressRowGenerator, CustomerAddressCsv),
        table!(CustomerDemographics, CustomerDemographicsRowGenerator, CustomerDemographicsCsv),
        table!(DateDim, DateDimRowGenerator, DateDimCsv),
        table!(HouseholdDemographics, HouseholdDemographicsRowGenerator, HouseholdDemographicsCsv),
        table!(IncomeBand, IncomeBandRowGenerator, IncomeBandCsv),
        table!(Item, ItemRowGenerator, ItemCsv),
        table!(Promotion, PromotionRowGenerator, PromotionCsv),
        table!(Reason, ReasonRowGenerator, ReasonCsv),
        table!(ShipMode, ShipModeRowGenerator, ShipModeCsv),
        table!(Store, StoreRowGenerator, StoreCsv),
        table!(TimeDim, TimeDimRowGenerator, TimeDimCsv),
        table!(Warehouse, WarehouseRowGenerator, WarehouseCsv),
        table!(WebPage, WebPageRowGenerator, WebPageCsv),
        table!(WebSite, WebSiteRowGenerator, WebSiteCsv),
    ];
    let fact_tables = [
        (table!(StoreSales, StoreSalesRowGenerator, StoreSalesCsv), "ss_item_sk, ss_ticket_number"),
        (table!(CatalogSales, CatalogSalesRowGenerator, CatalogSalesCsv), "cs_item_sk, cs_order_number"),
        (table!(WebSales, WebSalesRowGenerator, WebSalesCsv), "ws_item_sk, ws_order_number"),
        (
            table!(StoreReturns from StoreSales, StoreReturnsRowGenerator, StoreReturnsCsv),
            "sr_item_sk, sr_ticket_number",
        ),
        (
            table!(CatalogReturns from CatalogSales, CatalogReturnsRowGenerator, CatalogReturnsCsv),
            "cr_item_sk, cr_order_number",
        ),
        (table!(WebReturns from WebSales, WebReturnsRowGenerator, WebReturnsCsv), "wr_item_sk, wr_order_number"),
        (table!(Inventory, InventoryRowGenerator, InventoryCsv), "inv_date_sk, inv_item_sk, inv_warehouse_sk"),
    ];
    Ok(dimensions.into_iter().chain(fact_tables.map(|(table, key)| facts.lay_out(table, key))).collect())
}
